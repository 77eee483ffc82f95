"""The inverse of the observed information, from differences of the score.

Every step is a small, fixed part of a standard error. So the curvature is measured in a basis in which it is near the
identity, and that basis is found by measuring: a direction with little curvature is stretched, and measured again.
One that the data determine then shows its curvature, however collinear it looked. A straight ridge stays flat, and
along a curved one the curvature depends on the step.

A smooth entry takes one pass to find its step, and then one on each side. A large job first tries Louis's identity, or
else one far shorter step, found on a sample. Either serves if a central difference along all the entries at once bears
it out. Only the other entries, and the directions that are stretched, take central differences at two steps.
Where rounding is what spoilt them, as on data far from 0, everything is measured again with a longer step.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from ..runtime.arrays.cholesky import is_positive_definite
from ..runtime.data.sampling import Blocks, can_be_sampled
from ..runtime.engine import Engine, over_parts
from ..runtime.schema import Array
from .coordinates import boundary_entries, free_directions, outside_domains, with_forced_entries
from .differences import SHORTER, WEAK, Differences
from .louis import information_times, repays_deriving

_STEP, _LONGEST_STEP = 1e-3, 0.3  # in standard errors
_NOISE = 1e-4  # the most of a difference that rounding should make
_FINE = 3e-6  # a step on one side alone, at which the first-order error is about that of rounding
_PILOT_ROWS = 1_000
_SMOOTH = 3e-3  # the most by which the curvatures on the two sides differ. The error left is about its square
_STRETCHES = (1e3, 1e3, 1e2, 1e2)  # the most in each round; rounding would swamp anything flatter
_NEAR_MAXIMUM = 0.02  # the gain that Newton's method promises
_KERNEL_WORK = 1e6  # rows × entries, above which a job is large, and a kernel for the score repays its compiling
_ENDLESS = 1e100

_Pilot = tuple[Engine, float] | None  # a sample, if there is one, and its share of the table


@dataclass(frozen=True)
class Information:
    """Over the flat entries. `covariance` means nothing at an entry that one of the masks marks."""

    covariance: Array
    boundary: Array
    undetermined: Array  # the objective does not fall along some direction that moves the entry
    rough: Array  # the objective has a kink in the entry
    at_maximum: bool
    ridges: Array  # [size, n]: long steps along the directions that have no covariance, for either of those reasons
    root: Array  # [size, n]: directions one standard error long, whose outer products sum to the inverse information
    step: float = _STEP  # along those, which rounding does not spoil


def _in_basis(basis: Array, products: Array, reach: Array | None = None) -> Array:
    """The information in a basis, from its products with that. `reach` is the stretch of each direction."""
    # Of the two ways to a mixed derivative, the one that steps along the longer direction has less rounding.
    matrix = basis.T @ products * (0.5 if reach is None else reach**2 / (reach**2 + reach[:, None] ** 2))
    return np.asarray(matrix + matrix.T)


def unit_worth(engine: Engine) -> float:
    """The weight of one observation, where that is below 1."""
    weights = engine.data.weights[engine.data.schema.plates[-1]]
    return min(1.0, float(weights[weights > 0].mean()))


def _rows(engine: Engine) -> int:
    return engine.data.sizes[engine.data.schema.rows]


def _is_large(engine: Engine) -> bool:
    return _rows(engine) * engine.layout.size > _KERNEL_WORK


def inverse_information(engine: Engine, flat: Array) -> Information:
    """At an estimate, with the entries that lie on a boundary held there."""
    worth, engine = unit_worth(engine), engine.merged()
    with np.errstate(all="ignore"):
        pilot = _pilot(engine)
        boundary = boundary_entries(engine, flat, worth, pilot and pilot[0])
        while True:
            boundary = with_forced_entries(engine.layout, flat, boundary)
            found, peak = _inside(engine, flat, boundary, worth, pilot)
            # Where the peak of the local quadratic is outside a domain, the maximum is on its edge.
            beyond = outside_domains(engine.layout, peak) & ~boundary
            if not (found.at_maximum and beyond.any()):
                return found
            boundary = boundary | beyond


def _inside(
    engine: Engine, flat: Array, boundary: Array, worth: float, pilot: _Pilot, step: float = _STEP
) -> tuple[Information, Array]:
    """The inverse information of the entries that are not on a `boundary`, and the point [size] after a Newton step."""
    directions, sizes, rooms = free_directions(engine.layout, flat, boundary)
    surface = Differences(engine, flat, _moved_by(directions), worth, _is_large(engine), step)
    basis, products, smooth = _smooth_products(surface, pilot, directions, sizes, rooms)
    rest, curved = np.flatnonzero(~smooth), np.ones(len(smooth), dtype=bool)
    scales = _scales(surface, directions[:, rest], sizes[rest], rooms[rest])
    curved[rest], rest, scales = np.isfinite(scales), rest[np.isfinite(scales)], scales[np.isfinite(scales)]
    basis[:, rest] = surface.rounded(directions[:, rest] * scales)
    if step == _STEP and not engine.outline.has_kinks:  # a longer step could span several, and find them smooth
        noise = max(surface.resolution(basis[:, curved]), surface.noise(basis[:, curved]) if len(rest) else 0.0)
        if noise > 3 * _NOISE * step:
            return _inside(engine, flat, boundary, worth, pilot, min(noise / _NOISE, _LONGEST_STEP))
    products[:, rest], smooth[rest] = surface.products(basis[:, rest])
    kinks, basis = directions[:, curved & ~smooth], basis[:, smooth]
    rough, matrix = _moved_by(kinks), _in_basis(basis, products[:, smooth])
    if is_positive_definite(matrix - WEAK * np.eye(len(matrix))):
        factor, ridges, rises = _over_root(basis, matrix), basis[:, :0], False
    else:
        if _polish(surface, basis, matrix) > surface.step / 10:
            basis = surface.rounded(basis)
            matrix = np.nan_to_num(_in_basis(basis, surface.products(basis)[0]))
        factor, ridges, rises = _whitened(surface, basis, matrix)

    moved = np.abs(ridges).max(axis=1, initial=0.0) > np.linalg.norm(factor, axis=1)
    undetermined = moved | _moved_by(directions[:, ~curved])
    slopes = surface.here()[0] @ factor
    at_maximum = bool(slopes @ slopes / 2 < _NEAR_MAXIMUM and not rises)
    lost = np.hstack([ridges, _ENDLESS * directions[:, ~curved], _ENDLESS * kinks]) / np.sqrt(worth)
    root = factor / np.sqrt(worth)
    found = Information(root @ root.T, boundary, undetermined & ~rough, rough, at_maximum, lost, root, step)
    return found, np.where(undetermined, flat, surface.point + factor @ slopes)


def _over_root(basis: Array, matrix: Array) -> Array:
    """F [size, P] with FFᵀ = H⁻¹, where `matrix` is the information H in the `basis`."""
    return np.asarray(solve_triangular(np.linalg.cholesky(matrix), basis.T, lower=True).T)


def _moved_by(directions: Array) -> Array:
    return np.asarray(directions.any(axis=1))


def _first_steps(sizes: Array, rooms: Array) -> Array:
    """They are near the resolution of floats, since an entry's size says nothing of its scale."""
    return np.asarray(np.minimum(np.maximum(sizes * 1e-11, 1e-60), rooms / 4))


def _smooth_products(
    surface: Differences, pilot: _Pilot, directions: Array, sizes: Array, rooms: Array
) -> tuple[Array, Array, Array]:
    """The directions at one standard error, the information times each, and for which of them those hold."""
    steps = _first_steps(sizes, rooms)
    basis, products, smooth = np.zeros_like(directions), np.zeros_like(directions), np.zeros(len(steps), dtype=bool)
    if repays_deriving(surface.engine, len(steps), sum(over_parts(surface.engine, _rows))):
        basis, products, smooth = _derived(surface, directions)
    if pilot and not smooth.any():
        worth = surface.worth * pilot[1]
        sampled = Differences(pilot[0], surface.point, surface.moving, worth, surface.is_large, surface.step)
        steps, _, found = _steps_ahead(sampled, directions, steps, rooms)
        if surface.is_large and found.any():
            basis[:, found], products[:, found], smooth[found] = _from_one_side(surface, (directions * steps)[:, found])
    rest = ~smooth
    basis[:, rest], products[:, rest], smooth[rest] = _from_both_sides(
        surface, directions[:, rest], steps[rest], rooms[rest]
    )
    return basis, products, smooth


def _pilot(engine: Engine) -> _Pilot:
    sample, is_sample = engine.for_seeding()
    share, outline = _rows(sample) / sum(over_parts(engine, _rows)), sample.outline
    is_plain = not (outline.carried or outline.coupled or outline.quadratic or outline.nodes)
    if _is_large(engine) and is_plain and can_be_sampled(sample.data) and _rows(sample) > 3 * _PILOT_ROWS:
        blocks = Blocks(sample.data)
        count = max(blocks.count * _PILOT_ROWS // _rows(sample), 1)
        if (part := blocks.sample(count, np.arange(0), np.random.default_rng(0))) is not None:
            return sample.on(part), share * count / blocks.count
    return (sample, share) if is_sample else None


def _derived(surface: Differences, directions: Array) -> tuple[Array, Array, Array]:
    """As `_smooth_products`, by Louis's identity."""
    products = information_times(surface.engine, surface.point, directions) / surface.worth
    products[~surface.moving] = 0.0
    length = np.sqrt(np.einsum("sp,sp->p", directions, products))
    return _borne_out(surface, directions, products, length, (length > 0) & np.isfinite(products).all(axis=0))


def _from_one_side(surface: Differences, steps: Array) -> tuple[Array, Array, Array]:
    """As `_smooth_products`, from one pass for each of the `steps` [size, n], which are near `step`."""
    taken = (surface.point[:, None] + steps * (_FINE / surface.step)) - surface.point[:, None]
    products = surface.one_sided(taken)
    length = np.sqrt((taken * products).sum(axis=0))
    return _borne_out(surface, taken, products, length, (length > _FINE / 10) & (length < _FINE * 10))


def _borne_out(
    surface: Differences, steps: Array, products: Array, length: Array, holds: Array
) -> tuple[Array, Array, Array]:
    """The steps that hold, and the information times each, scaled from their `length` to one standard error.

    A central difference along their sum, with random signs, must agree in every entry to the error that two sides would
    leave. Rounding, a kink or a changing curvature in any of them shows there, and then none holds.
    """
    basis, products = (np.where(holds, part / length, 0.0) for part in (steps, products))
    signs = np.random.default_rng(0).choice([-surface.step, surface.step], (len(holds), 1))
    errors = basis.T @ (surface.responses(basis @ signs)[1] - products @ signs) / surface.step
    return basis, products, holds & (np.abs(errors) < _SMOOTH**2).all()


def _from_both_sides(surface: Differences, directions: Array, steps: Array, rooms: Array) -> tuple[Array, Array, Array]:
    """As `_smooth_products`, from first guesses at the steps.

    A step forwards and a shorter one backwards are weighted so that their first-order errors cancel. They disagree at a
    kink, or where the curvature changes fast.
    """
    steps, ahead, smooth = _steps_ahead(surface, directions, steps, rooms)
    basis, behind = surface.rounded(directions * steps / surface.step), np.zeros_like(ahead)
    behind[:, smooth] = surface.one_sided(basis[:, smooth] * -surface.step * SHORTER) / (-surface.step * SHORTER)
    products = (SHORTER * ahead + behind) / (1 + SHORTER)
    gap, curvature = ((basis * part).sum(axis=0) for part in (ahead - behind, products))
    smooth &= np.abs(gap) < _SMOOTH * curvature
    stretch = np.where(smooth, curvature, 1.0) ** -0.5
    return basis * stretch, products * stretch, smooth


def _steps_ahead(surface: Differences, directions: Array, steps: Array, rooms: Array) -> tuple[Array, Array, Array]:
    """Steps of about `step`, the information times each over `step`, and which were found in a few tries."""
    steps, products, found = steps.copy(), np.zeros_like(directions), np.zeros(len(steps), dtype=bool)
    pending = np.arange(len(steps))
    for _ in range(4):
        taken = surface.rounded(directions[:, pending] * steps[pending] / surface.step) * surface.step
        products[:, pending] = surface.one_sided(taken) / surface.step
        length = np.sqrt(np.abs((taken * products[:, pending]).sum(axis=0)) / surface.step)  # in units of `step`
        found[pending] = (length > 0.1) & (length < 3)
        wanted = steps[pending] * np.clip(1 / length, 1e-4, 1e8)
        again = ~found[pending] & (wanted < rooms[pending] / 4)
        pending = pending[again]
        steps[pending] = wanted[again]
    return steps, products, found


def _scales(surface: Differences, directions: Array, sizes: Array, rooms: Array) -> Array:
    """[P]: roughly (dᵀHd)^(−½) for each of the `directions` d [size, P], or NaN where there is no curvature."""
    steps, most = _first_steps(sizes, rooms), rooms / 4
    least, scales, pending = 4 * np.spacing(sizes), np.full(len(steps), np.nan), np.arange(len(steps))
    for _ in range(30):
        if not pending.size:
            break
        tried = steps[pending]
        taken, responses = surface.responses(directions[:, pending] * tried)
        length = np.sqrt(np.abs((taken * responses).sum(axis=0)))  # of the step, in standard errors
        most[pending] = np.where(np.isfinite(length), most[pending], tried / 10)
        wanted = tried * np.clip(surface.step / np.where(np.isfinite(length), length, np.inf), 1e-4, 1e6)
        steps[pending] = np.maximum(np.minimum(wanted, most[pending]), least[pending])
        settled = (length > surface.step / 100) & ((length < surface.step * 100) | (steps[pending] == tried))
        scales[pending[settled]] = np.minimum(tried / length, most[pending] / surface.step)[settled]
        pending = pending[~settled & (steps[pending] != tried)]
    return scales


def _polish(surface: Differences, basis: Array, matrix: Array) -> float:
    """Take a few Newton steps, and return how many standard errors the point moved.

    The information along a curved ridge is 0 only exactly at the maximum.
    """
    roots, vectors = np.linalg.eigh(matrix)
    factor = basis @ (vectors[:, roots > 1e-6] / np.sqrt(roots[roots > 1e-6]))
    moved, slopes = 0.0, surface.here()[0] @ factor
    for _ in range(8 if slopes @ slopes / 2 < _NEAR_MAXIMUM else 0):
        trial = surface.point + factor @ slopes
        further = surface.scores(trial[None])[0] @ factor
        if (
            outside_domains(surface.engine.layout, trial) & surface.moving
        ).any() or not further @ further < slopes @ slopes:
            break
        surface.point, moved, slopes = trial, moved + float(np.linalg.norm(slopes)), further
    return moved


def _whitened(surface: Differences, basis: Array, matrix: Array) -> tuple[Array, Array, bool]:
    """F [size, r] with FFᵀ = H⁻¹; the null directions of H [size, P − r]; and whether H has a negative eigenvalue.

    `matrix` is the information H in the `basis` [size, P]. Directions of small eigenvalue are lengthened and measured
    again, and count as null if their curvature then depends on the step.
    """
    ridges: list[Array] = []
    reach, rises = np.ones(len(matrix)), False
    for most in (*_STRETCHES, None):
        roots, vectors = np.linalg.eigh(matrix)
        basis, reach = basis @ vectors, np.sqrt(reach**2 @ vectors**2)
        weak, rising = roots < WEAK, roots < -WEAK
        rises |= bool(rising.any()) and not ridges
        if most is None or not weak.any():
            break
        stretch = np.minimum(np.abs(roots) ** -0.5, most)
        basis, reach, matrix, agreed = basis * stretch, reach * stretch, np.eye(len(roots)), ~weak
        basis[:, weak] = surface.rounded(basis[:, weak])
        products, agreed[weak] = surface.products(basis[:, weak])
        matrix[:, weak] = basis.T @ products
        matrix[weak] = matrix[:, weak].T
        matrix[np.ix_(weak, weak)] = _in_basis(basis[:, weak], products, reach[weak])
        kept = ~weak | (agreed & (np.diag(matrix) > -WEAK))
        # Whatever curvature a ridge seemed to have is spurious, so it is given the full stretch.
        ridges.append((basis * most / stretch)[:, ~kept])
        basis, reach, matrix = basis[:, kept], reach[kept], np.nan_to_num(matrix[np.ix_(kept, kept)])
    return basis[:, ~weak] / np.sqrt(roots[~weak]), np.hstack([*ridges, basis[:, weak]]), rises
