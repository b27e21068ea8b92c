"""The native loop that runs a list of kernel calls on several threads.

Each call is cut into tasks. A thread takes its own share first, which keeps data in its cache,
and then whatever others have not begun. So no thread waits for one that is asleep or has been
pushed off its core, unless that one is in the middle of a task.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from offchip.engines.fused.codegen.emit import Function, Reg, Variable
from offchip.engines.fused.runtime.program import FAULT, LINE, Board, Job
from offchip.engines.fused.targets.native import Target

_SPINS_BEFORE_YIELD = 512
_IDLE_SPINS = 2048  # about a millisecond, to bridge the time between calls in a loop


def functions(target: Target) -> dict[str, Function]:
    return {"take_part": _take_part(target), "lead": _lead(target), "assist": _assist(target)}


def _lead(target: Target) -> Function:
    """`lead(job, board)` returns when the job is done and no helper is looking at it."""
    f = Function("ptr", "ptr")
    job, board = f.parameters
    _change(board + 8 * Board.JOB, "xchg", f.emit("i64", 1, f"ptrtoint {job} to i64"))
    _change(board + 8 * Board.SERIAL, "add", f.integer(1))
    f.call("take_part", "void", 1, [job, board, f.integer(0)])
    _change(board + 8 * Board.JOB, "xchg", f.integer(0))
    with _waiting(f, target, board) as (done, _):
        f.leave(done, _read(board + 8 * Board.BUSY).equals(0))
    return f


def _assist(target: Target) -> Function:
    """`assist(board, thread)` joins each job that is posted, until none comes for a while."""
    f = Function("ptr", "i64")
    board, thread = f.parameters
    with f.forever() as idle:
        serial = _read(board + 8 * Board.SERIAL)
        f.leave(idle, serial < 0)
        _change(board + 8 * Board.BUSY, "add", f.integer(1))
        job = _read(board + 8 * Board.JOB)
        with f.when(~job.equals(0)):
            f.call(
                "take_part", "void", 1, [f.emit("ptr", 1, f"inttoptr {job} to ptr"), board, thread]
            )
        _change(board + 8 * Board.BUSY, "sub", f.integer(1))
        with _waiting(f, target, board) as (posted, spins):
            f.leave(posted, ~_read(board + 8 * Board.SERIAL).equals(serial))
            f.leave(idle, spins > _IDLE_SPINS)
    return f


def _take_part(target: Target) -> Function:
    f = Function("ptr", "ptr", "i64")
    job, board, thread = f.parameters
    first, end, threads, scratch_bytes = (
        (job + 8 * field).load("i64")
        for field in (Job.FIRST, Job.END, Job.THREADS, Job.SCRATCH_BYTES)
    )
    calls, addresses, scratch, counters = (
        (job + 8 * field).load("ptr")
        for field in (Job.CALLS, Job.ADDRESSES, Job.SCRATCH, Job.COUNTERS)
    )
    scratch += thread * scratch_bytes
    with f.forever() as over:
        with f.loop(first, end) as i:
            kernel, arguments = ((calls + (i * 32 + at)).load("ptr") for at in (0, 8))
            units, tasks = ((calls + (i * 32 + at)).load("i64") for at in (16, 24))
            finished = counters + i * (threads + 1) * LINE
            own = Variable(f.integer(0))

            def run(task: Reg) -> None:
                limits = [units * n // tasks for n in (task, task + 1)]
                f.call(kernel, "void", 1, [arguments, addresses, scratch, *limits])
                own.set(own.get() + 1)

            with f.when(tasks.equals(1) & thread.equals(0)):
                run(f.integer(0))
            with f.when(tasks > 1), f.loop(0, threads) as turn:
                owner = (thread + turn) % threads
                low, high = (tasks * n // threads for n in (owner, owner + 1))
                taken = finished + (owner + 1) * LINE
                with f.forever() as exhausted:
                    f.leave(exhausted, low + _read(taken) >= high)
                    task = low + _change(taken, "add", f.integer(1))
                    f.leave(exhausted, task >= high)
                    run(task)
            with f.when(own.get() > 0):
                _change(finished, "add", own.get())
            with _waiting(f, target, board) as (done, _):
                complete = _read(finished) >= tasks
                f.leave(over, ~_read(addresses + 8 * FAULT).equals(0))
                f.leave(done, complete)
        f.leave(over, f.constant("i1", 1))
    return f


@contextmanager
def _waiting(f: Function, target: Target, board: Reg) -> Iterator[tuple[str, Reg]]:
    """Repeat the block, which may leave by the label. Soon, other threads are let in between."""
    spins = Variable(f.integer(0))
    with f.forever() as done:
        yield done, spins.get()
        spins.set(spins.get() + 1)
        if target.is_x86:
            f.call("llvm.x86.sse2.pause", "void", 1, [])
        else:
            f.call("llvm.aarch64.hint", "void", 1, [f.constant("i32", 1)])
        with f.when(spins.get() > _SPINS_BEFORE_YIELD):
            f.call((board + 8 * Board.YIELD).load("ptr"), "i32", 1, [])


def _read(place: Reg) -> Reg:
    return place.f.emit("i64", 1, f"load atomic i64, {place} seq_cst, align 8")


def _change(place: Reg, op: str, operand: Reg) -> Reg:
    """Gives the value from before."""
    return place.f.emit("i64", 1, f"atomicrmw {op} {place}, {operand} seq_cst, align 8")
