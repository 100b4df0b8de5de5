"""Apply a function to a batch that is larger than the device's memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from rich import progress as bars
from rich.console import Console

from jaxrl_tab._core.devices import to_host
from jaxrl_tab._core.reports import Report, held_reports
from jaxrl_tab.mdp.planners import solve
from jaxrl_tab.models.base import Model
from jaxrl_tab.scale._pieces import Chunk, Pieces
from jaxrl_tab.scale._streams import form


def map_chunks(
    models: Model | Iterable[Model],
    function: Callable[..., Any] = solve,
    /,
    *arrays: Any,
    chunk_size: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Any:
    """`function(models, *arrays, **options)`, a chunk of the first batch axis at a time.

    The device holds the shared arrays and two chunks: one at work, and the next on its way. The
    last chunk is padded, so that all have one shape. This runs on the host, and not under `jit`.

    Args:
        models: A batch, usually from `on_host`; or an iterable of batches, or of single models.
        function: Takes a batch, and returns arrays that start with its first axis.
        *arrays: Further arguments that start with that axis, such as a policy for each problem.
        chunk_size: The length of a chunk. By default one fills an eighth of an accelerator's
            memory, or 64 MiB on a CPU, and is no longer than the first batch of an iterable.
        progress: Whether to show a progress bar on stderr.
        **options: `init`, `tol`, `max_steps` and `temperature` may have batch axes, as in `solve`.
            Any other option is shared by the whole batch.

    Returns:
        What `function` returns, with NumPy arrays for the whole batch.

    Raises:
        InvalidModelError: If a model is invalid. This, like a `ConvergenceWarning`, names the
            problem by its index in the whole batch. `iter_chunks` keeps the chunks before it.

    Example:
        >>> forests = (tab.problems.forest(discount=x) for x in (0.5, 0.8, 0.9))
        >>> print(tab.map_chunks(forests, chunk_size=2, progress=False).values[:, 0].round(2))
        [ 1.62 10.37 26.24]
    """
    chunks = iter_chunks(
        models, function, *arrays, chunk_size=chunk_size, progress=progress, **options
    )
    parts: list[Any] = []
    for rows, result in chunks:
        parts.append(result)
        if form(result, skip=1) != form(parts[0], skip=1):
            raise ValueError(
                f"the results from problem {rows.start} on differ from the first in their shapes "
                "or names; pad the models to one size, or use iter_chunks"
            )
    if not parts:
        raise ValueError("every batch is empty")
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


def iter_chunks(
    models: Model | Iterable[Model],
    function: Callable[..., Any] = solve,
    /,
    *arrays: Any,
    chunk_size: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Iterator[tuple[slice, Any]]:
    """Like `map_chunks`, but yield each chunk's rows of the batch and its result as it finishes.

    Example:
        >>> forests = tab.problems.forest(discount=jnp.array([0.5, 0.8, 0.9]))
        >>> for rows, solution in tab.iter_chunks(forests, chunk_size=2, progress=False):
        ...     print(rows.start, solution.values[:, 0].round(2))
        0 [ 1.62 10.37]
        2 [26.24]
    """
    if not callable(function):
        raise TypeError(f"expected a function after the models, not {type(function).__name__}")
    return _results(function, Pieces(models, arrays, options, chunk_size), progress)


def _results(
    function: Callable[..., Any], pieces: Pieces, progress: bool
) -> Iterator[tuple[slice, Any]]:
    with _progress_bar(progress) as bar:
        task, chunks = bar.add_task("", total=pieces.total), iter(pieces)
        chunk = next(chunks, None)
        while chunk is not None:
            rows, (result, reports) = chunk.rows, _start(function, chunk)
            try:
                chunk = next(chunks, None)  # Read while the device works.
            finally:  # If that fails or is interrupted, the work in hand is still delivered.
                result = _collect(result, reports, rows, pieces.size)
                reports.clear()  # They hold the chunk.
                bar.update(task, completed=rows.stop)
                yield rows, result


def _start(function: Callable[..., Any], chunk: Chunk) -> tuple[Any, list[Report]]:
    try:
        with held_reports() as reports:
            return function(chunk.mdp, *chunk.arrays, **chunk.options), reports
    except Exception as error:
        error.add_note(f"This was in the chunk that starts at problem {chunk.rows.start}.")
        raise


def _collect(result: Any, reports: list[Report], rows: slice, size: int) -> Any:
    def unpadded(array: Any) -> np.ndarray:
        if np.shape(array)[:1] != (size,):
            raise ValueError(
                f"each result must start with the chunk's axis, of length {size}, "
                f"but one has shape {list(np.shape(array))}"
            )
        return np.array(to_host(array)[: rows.stop - rows.start])

    for report in reports:
        if report.status.shape[:1] == (size,):
            report.deliver(rows)
        else:  # The function solved some other batch.
            report.deliver()
    return jax.tree.map(unpadded, result)


def _progress_bar(shown: bool) -> bars.Progress:
    return bars.Progress(
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        disable=not shown,
    )
