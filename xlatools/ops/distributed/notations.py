"""Shardings and meshes as people type and paste them: HLO's, Shardy's and JAX's."""

import re
from collections.abc import Sequence
from functools import lru_cache

from xlatools.diagnostics import InputError, did_you_mean
from xlatools.ops.distributed.meshes import Axis, Mesh, bare, numbers
from xlatools.ops.distributed.placements import Placement
from xlatools.ops.distributed.sharding import Tiles
from xlatools.shapes import Shape
from xlatools.text import counted, listed, shortened

_FORMS = """write P('x', None), [{"x"}, {}] or {devices=[2,1]<=[2]}"""
_NAME = r"""(?:'[^']*'|"[^"]*"|[A-Za-z_]\w*)"""
_HLO = (
    r"\{(?:replicated|manual|unreduced|maximaldevice=[0-9]{1,9}"
    r"|devices=(?:[^{}]|\{[^{}]*\})*)\}"
)
_SHARDY_DIMS = r"\[(?:\{[^{}]*\}(?:p[0-9]+)?,?)*\](?!,device_ids)(?:,\w+=\{[^{}]*\})*"
_SPEC = r"(?<![A-Za-z])(?:P|PartitionSpec)\(((?:[^()]|\([^()]*\))*)\)"
_MESH = r"(?:mesh(?:@[\w.$]+=)?<?\[|Mesh\(|make_mesh\()"


def read_mesh(text: str) -> Mesh:
    """`data=4,model=8`, or a mesh as Shardy or JAX prints it. Raises InputError."""
    plain = _plain(text)
    sizes_first = re.search(r"\(([0-9,]+)\),(?:axis_names=)?[(\[]([^()\[\]]*)", plain)
    if sizes_first:
        names, sizes = re.findall(_NAME, sizes_first[2]), numbers(sizes_first[1])
        pairs = [*zip(names, map(str, sizes), strict=False)] if len(names) == len(sizes) else []
    else:
        pair = rf"({_NAME})[=:]([0-9]{{1,9}})"
        listing = re.search(rf"(?:^|[\[({{])((?:{pair},?)+)(?:$|[\])}}]|(?<=,)axis_types)", plain)
        pairs = re.findall(pair, listing[1]) if listing else []
    order = re.search(
        r"device_ids=(?:\[([0-9,]+)\]>|\((.*?)\)(?=,[\[a-z]|\})|\[([0-9,]+)\]$)", plain
    )
    try:
        if not (pairs or order):
            raise ValueError("the size of each axis")
        axes = ",".join(f'"{_unquoted(name)}"={size}' for name, size in pairs)
        mesh = Mesh.parse(axes, order and (order[1] or order[2] or order[3]))
        if len(set(mesh.devices)) != len(mesh.devices):
            raise ValueError("each device once")
    except ValueError as error:
        message = f"cannot read {shortened(text)!r} as a mesh: expected {error}"
        raise InputError("sharding.mesh", message, "write data=4,model=8") from None
    return mesh


def read_placements(text: str, arrays: Sequence[Shape], mesh: Mesh | None) -> list[Placement]:
    """One for each array. A mesh that is given overrides any in the text. Raises InputError."""
    plain = _plain(text)
    if re.fullmatch(r"replicated|manual|maximal.*|devices=.*", plain):
        plain = f"{{{plain}}}"
    if parts := re.findall(_HLO, plain):
        read = _from_hlo
    else:
        if mesh is None and (inline := re.search(_MESH, plain)):
            mesh = read_mesh(plain[inline.start() :])
        without_meshes = re.sub(r"(mesh(?:@[\w.$]+=)?<?)\[[^\]]*\]", r"\1", plain)
        parts, read = re.findall(_SHARDY_DIMS, without_meshes), _from_shardy
        if re.search(r"\{mesh,replicated\}", without_meshes):
            parts, read = [""], _from_spec
        elif not parts or re.search(_SPEC, plain):
            parts, read = re.findall(_SPEC, plain) or [_bare_spec(plain)], _from_spec
    if len(parts) not in (1, len(arrays)):
        message = f"there are {len(parts)} shardings for {counted(len(arrays), 'array')}"
        raise InputError("sharding.count", message, "give one for all, or one for each")
    try:
        return [read(parts[k % len(parts)], array, mesh) for k, array in enumerate(arrays)]
    except ValueError as error:
        message = f"cannot read {shortened(text)!r} as a sharding: expected {error}"
        raise InputError("sharding.syntax", message, _FORMS) from None


@lru_cache(maxsize=1024)
def named_placement(sharding: str, array: Shape, meshes: tuple[Mesh, ...]) -> Placement | None:
    """An instruction's `sharding`, on the first of these meshes that can express it."""
    if not (sharding and array.is_array and meshes):
        return None
    if re.fullmatch(r"\{(?:mesh\[\], ?)?replicated\}", sharding):
        return Placement.along(meshes[0], [()] * array.rank, {})
    try:
        (placement,) = read_placements(sharding, [array], None)
    except InputError:
        return None
    if placement.mesh in meshes:
        return placement
    named = [each for mesh in meshes if (each := placement.on(mesh))]
    return next((each for each in named if each.spec_text()), None)


def _plain(text: str) -> str:
    text = text.replace('\\"', '"')
    return bare(re.sub(r"""\s*metadata=\{(?:"[^"]*"|[^{}]|\{[^{}]*\})*\}""", "", text))


def _unquoted(name: str) -> str:
    return name[1:-1] if name[0] in "'\"" else name


def _require_rank(count: int, array: Shape, fits: bool) -> None:
    if not fits:
        message = f"the sharding has {counted(count, 'dimension')}, but {array} has {array.rank}"
        raise InputError("sharding.rank", message, "give one entry for each dimension")


def _from_hlo(text: str, array: Shape, mesh: Mesh | None) -> Placement:
    whole = (1,) * array.rank
    if text.startswith("{maximal"):
        return Placement.along(Mesh((), numbers(text)), [()] * array.rank, {})
    if not text.startswith("{devices"):
        devices = mesh.devices if mesh else ()
        placement = Placement(whole, ((text[1:-1], len(devices) or 1),), devices)
        return (mesh and placement.on(mesh)) or placement
    counts, subgroups, devices = Tiles.parse(text)
    _require_rank(len(counts), array, len(counts) == array.rank)
    if mesh and set(mesh.devices) != set(devices):
        message = (
            f"the sharding's {len(devices):,} devices are not the mesh's {len(mesh.devices):,}"
        )
        raise InputError("sharding.mesh", message, "correct the mesh, or leave it out")
    placement = Placement(counts, subgroups, devices)
    return (mesh and placement.on(mesh)) or placement.on_some_mesh()


def _from_shardy(text: str, array: Shape, mesh: Mesh | None) -> Placement:
    listing, _, rest = text.partition("]")
    dims = re.findall(r"\{([^{}]*)\}", listing)
    if not dims and mesh and not mesh.sizes:
        dims = [""] * array.rank  # on one device
    _require_rank(len(dims), array, len(dims) == array.rank)
    return _on_mesh(dims, rest, mesh)


def _bare_spec(text: str) -> str:
    """The arguments of a PartitionSpec, from `('x', None)`, `x,None` or JAX's `f32[8@x,4]`."""
    if typed := re.search(r"\w\[([^\]]*@[^\]]*)\]", text):
        return re.sub(r"(?<!\w)[0-9]+(@)?", lambda size: "" if size[1] else "None", typed[1])
    inner = re.fullmatch(r"[(\[]((?:[^()]|\([^()]*\))*)[)\]]", text)
    return inner[1] if inner else text


def _from_spec(text: str, array: Shape, mesh: Mesh | None) -> Placement:
    entries, *keywords = re.split(r",?(?=\b(?:un)?reduced=)", text, maxsplit=1)
    entries = re.sub(r"\b(?:None|(?:[\w.]+\.)?UNCONSTRAINED)\b(?!['\"])", "()", entries)
    entry = rf"{_NAME}|\([^()]*\)|\[[^\[\]]*\]"
    if not re.fullmatch(rf"(?:(?:{entry})(?:,|$))*", entries):
        raise ValueError("an axis, a tuple of axes or None for each dimension")
    dims = [item.strip("()[]") for item in re.findall(entry, entries)]
    _require_rank(len(dims), array, len(dims) <= array.rank)
    return _on_mesh([*dims, *[""] * (array.rank - len(dims))], "".join(keywords), mesh)


def _on_mesh(dims: list[str], keywords: str, mesh: Mesh | None) -> Placement:
    """`dims` lists the axes of each dimension, and `keywords` may have `unreduced={...}`."""
    others = dict(re.findall(r"(unreduced|manual)=(?:frozenset\()?\{([^{}]+)\}", keywords))
    if mesh is None:
        if names := re.findall(_NAME, ",".join([*dims, *others.values()])):
            example = ",".join(f"{_unquoted(name)}=2" for name in dict.fromkeys(names))
            message = "the sharding names the axes of a mesh, but not their sizes"
            raise InputError("sharding.mesh", message, f"give them, as in --mesh {example}")
        return Placement((1,) * len(dims))
    subgroups = {kind: _axes(text, mesh) for kind, text in others.items()}
    axes = [_axes(dim, mesh) for dim in dims]
    used = [axis for some in (*axes, *subgroups.values()) for axis in some]
    if twice := [axis.name for axis in used if used.count(axis) > 1]:
        message = f"the axis {twice[0]} is used twice"
        raise InputError("sharding.axis", message, "an axis can split only one dimension")
    return Placement.along(mesh, axes, subgroups)


def _axes(text: str, mesh: Mesh) -> list[Axis]:
    axes, known = [], dict(mesh.sizes)
    for item in text.split(","):
        if item in ("", "?"):  # an open dimension may be split further, but is not yet
            continue
        if (found := re.fullmatch(rf"({_NAME})(:\([0-9]+\)[0-9]+)?", item)) is None:
            raise ValueError(f"the name of an axis, not {item}")
        if (name := _unquoted(found[1])) not in known:
            hint = did_you_mean(name, known) or f"it has {listed(known) or 'none'}"
            raise InputError("sharding.axis", f"the mesh has no axis {name}", hint)
        axes += mesh.axes(f'"{name}"{found[2] or ""}')
    return axes
