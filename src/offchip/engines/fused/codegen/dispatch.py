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
    shared = {"take_part": _take_part(target), "lead": _lead(target), "assist": _assist(target)}
    return {"work_alone": _work_alone(), **shared}


def _work_alone() -> Function:
    """`work_alone(job, _)` does each launch as one task."""
    f = Function("ptr", "i64")
    job = f.parameters[0]
    with f.forever() as over:
        with _launches(job, f.integer(0)) as launch:
            with f.when(launch.tasks > 0):
                launch.run_whole()
            f.leave(over, _has_failed(job))
        f.leave(over)
    return f


def _lead(target: Target) -> Function:
    """`lead(job, board)` returns when the job is done and no helper is looking at it."""
    f = Function("ptr", "ptr")
    job, board = f.parameters
    with _launches(job, f.integer(0)) as launch, f.loop(0, _number(job, Job.THREADS) + 1) as line:
        (launch.finished + line * LINE).store(f.integer(0))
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
    threads = _number(job, Job.THREADS)
    with f.forever() as over:
        with _launches(job, thread) as launch, f.when(launch.tasks > 0):
            with f.when(launch.tasks.equals(1) & thread.equals(0)):
                launch.run_whole()
                # Unlike an addition, this need not wait for the line that others are watching.
                f.do(f"store atomic i64 1, {launch.finished} release, align 8")
            with f.when(launch.tasks > 1):
                with f.loop(0, threads) as turn:
                    owner = (thread + turn) % threads
                    launch.run_share(owner, threads, taken=launch.finished + (owner + 1) * LINE)
                _change(launch.finished, "add", launch.tasks_run.get())
            with _waiting(f, target, board) as (done, _):
                complete = _read(launch.finished) >= launch.tasks
                f.leave(over, _has_failed(job))
                f.leave(done, complete)
        f.leave(over)
    return f


@contextmanager
def _launches(job: Reg, thread: Reg) -> Iterator["_Launch"]:
    scratch = _field(job, Job.SCRATCH).load("ptr") + thread * _number(job, Job.SCRATCH_BYTES)
    with job.f.loop(_number(job, Job.FIRST), _number(job, Job.END)) as number:
        scratch.store(job.f.integer(0))  # see `Kernel.unless_kept`
        yield _Launch(job, number, scratch)


def _has_failed(job: Reg) -> Reg:
    return ~_read(_field(job, Job.ADDRESSES).load("ptr") + 8 * FAULT).equals(0)


class _Launch:
    """One entry of a job, as one thread sees it."""

    def __init__(self, job: Reg, number: Reg, scratch: Reg) -> None:
        entry = _field(job, Job.ENTRIES).load("ptr") + number * (8 * len(Entry))
        self._f, self._kernel = job.f, _field(entry, Entry.KERNEL).load("ptr")
        arguments, addresses = _field(entry, Entry.ARGUMENTS), _field(job, Job.ADDRESSES)
        self._arguments = [arguments.load("ptr"), addresses.load("ptr"), scratch]
        self._first_unit = _number(entry, Entry.FIRST_UNIT)
        self._units = _number(entry, Entry.UNITS)
        self.tasks, self.tasks_run = _number(entry, Entry.TASKS), Variable(job.f.integer(0))
        lines = number * (_number(job, Job.THREADS) + 1)
        self.finished = _field(job, Job.COUNTERS).load("ptr") + lines * LINE  # counts the tasks

    def run_whole(self) -> None:
        units = [self._first_unit, self._first_unit + self._units]
        self._f.call(self._kernel, "void", 1, [*self._arguments, *units])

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


def _number(record: Reg, name: IntEnum) -> Reg:
    return _field(record, name).load("i64")


def _read(place: Reg) -> Reg:
    return place.f.emit("i64", 1, f"load atomic i64, {place} seq_cst, align 8")


def _change(place: Reg, op: str, operand: Reg) -> Reg:
    """Gives the value from before."""
    return place.f.emit("i64", 1, f"atomicrmw {op} {place}, {operand} seq_cst, align 8")
