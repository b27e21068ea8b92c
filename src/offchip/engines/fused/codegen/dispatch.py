"""The native loop that runs a list of launches on several threads.

Each launch is cut into tasks. A thread takes its own share first, which keeps data in its cache,
and then whatever others have not begun. So no thread waits for one that is asleep or has been
pushed off its core, unless that one is in the middle of a task.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from offchip.engines.fused.llvm.assembly import Function, Reg, Variable
from offchip.engines.fused.runtime.executable import FAULT, LINE, Board, Entry, Job
from offchip.engines.fused.targets.target import Target

_SPINS_BEFORE_YIELD = 512
_IDLE_SPINS = 2048  # about a millisecond, to bridge the time between calls in a loop


def functions(target: Target) -> dict[str, Function]:
    return {"take_part": _take_part(target), "lead": _lead(target), "assist": _assist(target)}


def _lead(target: Target) -> Function:
    """`lead(job, board)` returns when the job is done and no helper is looking at it."""
    f = Function("ptr", "ptr")
    job, board = f.parameters
    _change(_field(board, Board.JOB), "xchg", f.emit("i64", 1, f"ptrtoint {job} to i64"))
    _change(_field(board, Board.SERIAL), "add", f.integer(1))
    f.call("take_part", "void", 1, [job, board, f.integer(0)])
    _change(_field(board, Board.JOB), "xchg", f.integer(0))
    with _waiting(f, target, board) as (done, _):
        f.leave(done, _read(_field(board, Board.BUSY)).equals(0))
    return f


def _assist(target: Target) -> Function:
    """`assist(board, thread)` joins each job that is posted, until none comes for a while."""
    f = Function("ptr", "i64")
    board, thread = f.parameters
    with f.forever() as idle:
        serial = _read(_field(board, Board.SERIAL))
        f.leave(idle, serial < 0)
        _change(_field(board, Board.BUSY), "add", f.integer(1))
        job = _read(_field(board, Board.JOB))
        with f.when(~job.equals(0)):
            job_address = f.emit("ptr", 1, f"inttoptr {job} to ptr")
            f.call("take_part", "void", 1, [job_address, board, thread])
        _change(_field(board, Board.BUSY), "sub", f.integer(1))
        with _waiting(f, target, board) as (posted, spins):
            f.leave(posted, ~_read(_field(board, Board.SERIAL)).equals(serial))
            f.leave(idle, spins > _IDLE_SPINS)
    return f


def _take_part(target: Target) -> Function:
    """`take_part(job, board, thread)` works on each launch, and waits until that is complete."""
    f = Function("ptr", "ptr", "i64")
    job, board, thread = f.parameters
    first, end, threads, scratch_bytes = (
        _field(job, name).load("i64")
        for name in (Job.FIRST, Job.END, Job.THREADS, Job.SCRATCH_BYTES)
    )
    entries, addresses, scratch, counters = (
        _field(job, name).load("ptr")
        for name in (Job.ENTRIES, Job.ADDRESSES, Job.SCRATCH, Job.COUNTERS)
    )
    scratch += thread * scratch_bytes
    with f.forever() as over:
        with f.loop(first, end) as i:
            launch = _Launch(entries + i * (8 * len(Entry)), addresses, scratch)
            scratch.store(f.integer(0))  # see `Kernel.unless_kept`
            finished = counters + i * (threads + 1) * LINE
            with f.when(launch.tasks.equals(1) & thread.equals(0)):
                launch.run(f.integer(0))
            with f.when(launch.tasks > 1), f.loop(0, threads) as turn:
                owner = (thread + turn) % threads
                launch.run_share(owner, threads, taken=finished + (owner + 1) * LINE)
            with f.when(launch.tasks_run.get() > 0):
                _change(finished, "add", launch.tasks_run.get())
            with _waiting(f, target, board) as (done, _):
                complete = _read(finished) >= launch.tasks
                f.leave(over, ~_read(addresses + 8 * FAULT).equals(0))
                f.leave(done, complete)
        f.leave(over)
    return f


class _Launch:
    """One entry of a job, as one thread sees it."""

    def __init__(self, entry: Reg, addresses: Reg, scratch: Reg) -> None:
        self._f, self._kernel = entry.f, _field(entry, Entry.KERNEL).load("ptr")
        self._arguments = [_field(entry, Entry.ARGUMENTS).load("ptr"), addresses, scratch]
        self._first_unit = _field(entry, Entry.FIRST_UNIT).load("i64")
        self._units = _field(entry, Entry.UNITS).load("i64")
        self.tasks = _field(entry, Entry.TASKS).load("i64")
        self.tasks_run = Variable(self._f.integer(0))

    def run(self, task: Reg) -> None:
        begin, end = (self._first_unit + self._units * n // self.tasks for n in (task, task + 1))
        self._f.call(self._kernel, "void", 1, [*self._arguments, begin, end])
        self.tasks_run.set(self.tasks_run.get() + 1)

    def run_share(self, owner: Reg, threads: Reg, taken: Reg) -> None:
        """Run what is left of one thread's share. `taken` counts the tasks that were begun."""
        f = self._f
        low, high = (self.tasks * n // threads for n in (owner, owner + 1))
        with f.forever() as exhausted:
            f.leave(exhausted, low + _read(taken) >= high)
            task = low + _change(taken, "add", f.integer(1))
            f.leave(exhausted, task >= high)
            self.run(task)


@contextmanager
def _waiting(f: Function, target: Target, board: Reg) -> Iterator[tuple[str, Reg]]:
    """Repeat the block, which may leave by the label. Soon, other threads are let in between."""
    spins = Variable(f.integer(0))
    with f.forever() as done:
        yield done, spins.get()
        spins.set(spins.get() + 1)
        target.pause(f)
        with f.when(spins.get() > _SPINS_BEFORE_YIELD):
            f.call(_field(board, Board.YIELD).load("ptr"), "i32", 1, [])


def _field(record: Reg, name: IntEnum) -> Reg:
    return record + 8 * name


def _read(place: Reg) -> Reg:
    return place.f.emit("i64", 1, f"load atomic i64, {place} seq_cst, align 8")


def _change(place: Reg, op: str, operand: Reg) -> Reg:
    """Gives the value from before."""
    return place.f.emit("i64", 1, f"atomicrmw {op} {place}, {operand} seq_cst, align 8")
