"""The sizes of an einsum's labels: from its operands' shapes, or the shapes from them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import prod

from xlatools.diagnostics import Diagnostic, InputError, did_you_mean
from xlatools.programs.einsum_spec import (
    ELLIPSIS,
    Axis,
    Labels,
    Spec,
    label_name,
    label_of,
    may_have_words,
    read_spec,
)
from xlatools.shapes import DType, Shape
from xlatools.text import listed, shortened

Sizes = str | Mapping[str, int]
"""By label, or as text: `i=2,j=3,...=4x5`."""


def sized_operands(text: str, sizes: Sizes, dtype: DType, words: bool) -> tuple[Spec, list[Shape]]:
    """The einsum, and operands of these sizes. If `sizes` names a word, it is read as words."""
    given = _read_sizes(sizes)
    names_words = any(len(name) > 1 for name in given if name != ELLIPSIS)
    is_one_word = {*re.findall(r"\w+", text)} <= {*given}
    spec = read_spec(text, words=words or (names_words and (may_have_words(text) or is_one_word)))
    if missing := [label for label in _labels(spec, given) if label not in given]:
        hint = f"add {missing[0]}={'2x3' if missing[0] == ELLIPSIS else 2}"
        raise InputError("einsum.sizes", f"--sizes gives no size for {listed(missing)}", hint)

    def dims(axis: Axis) -> list[int]:
        each = [size for mark in axis.marks for size in given[mark]]
        return [prod(each)] if axis.is_group else each

    shapes = (tuple(size for axis in term.axes for size in dims(axis)) for term in spec.inputs)
    return spec, [Shape(dtype, each) for each in shapes]


def sizes_for(text: str, sizes: Sizes, rivals: Iterable[str]) -> str:
    """Without the sizes that only rival einsums use, as when several are timed together."""

    def names(spec: str) -> set[str]:
        words = re.findall(r"\w+|\.\.\.", spec)
        return {*words} if may_have_words(spec) else {*words, *spec}

    spare = {name for rival in rivals for name in names(rival)} - names(text)
    kept = (item for item in _read_sizes(sizes).items() if item[0] not in spare)
    return ",".join(f"{name}={'x'.join(map(str, dims))}" for name, dims in kept)


def label_sizes(spec: Spec, shapes: Sequence[Shape], sizes: Sizes) -> dict[int, int]:
    """The size of each label of the operands. Raises an error that holds every clash."""
    given = _read_sizes(sizes)
    _labels(spec, given)
    found = {label_of(x): (dims[0], "the sizes") for x, dims in given.items() if x != ELLIPSIS}
    fixed, own, faults, groups = set(found), dict[tuple[int, int], int](), [], []
    for i, labels, axis, size in _dimensions(spec, shapes):
        where = f"operand {i} ({shapes[i]})"
        if axis.is_group:
            groups.append((labels, axis, size, where))
            continue
        (label,) = labels
        name = f"label {axis.text}" if label > 0 else f"dimension {label} of the ellipsis"
        known, owner = found.get(label, (1, where))
        if own.setdefault((i, label), size) != size:
            message = f"{name} has sizes {own[i, label]} and {size} in {where}"
            hint = "a label that repeats within an operand reads a diagonal, which must be square"
            faults.append(Diagnostic("einsum.size", message, hint, axis.span))
        elif known == 1 and label not in fixed:
            found[label] = size, where
        elif size != known and (size != 1 or label in fixed):
            message = f"{name} has size {size} in {where}, but {known} in {owner}"
            hint = "the sizes must be equal" + ("" if label in fixed else ", unless one is 1")
            faults.append(Diagnostic("einsum.size", message, hint, axis.span))
    result = {label: size for label, (size, _) in found.items()}
    if faults := faults or list(_split_groups(groups, result)):
        raise InputError.of(dict.fromkeys(faults))
    return result


def _split_groups(
    groups: Sequence[tuple[Labels, Axis, int, str]], sizes: dict[int, int]
) -> Iterator[Diagnostic]:
    """Add to `sizes` each label that is the last unknown one of a group. A group never broadcasts."""
    pending = list(groups)
    while pending:
        group = min(pending, key=lambda group: sum(label not in sizes for label in group[0]))
        pending.remove(group)
        labels, axis, size, where = group
        unknown = [label for label in labels if label not in sizes]
        rest = prod(sizes.get(label, 1) for label in labels)
        if len(unknown) > 1 or (unknown and rest == size == 0):
            names = list(dict.fromkeys(map(label_name, unknown)))
            message = f"{axis.text} has size {size} in {where}, which leaves {listed(names)} open"
            hint = f"give --sizes {','.join(f'{name}=N' for name in names[:-1] or names)}"
            yield Diagnostic("einsum.sizes", message, hint, axis.span)
            return
        if (rest == 0 or size % rest) if unknown else size != rest:
            known = [f"{label_name(x)}={sizes[x]}" for x in dict.fromkeys(labels) if x in sizes]
            message = f"{axis.text} has size {size} in {where}, "
            message += f"which is {'no multiple of' if unknown else 'not'} {rest}"
            hint = f"the sizes so far are {listed(known)}" if known else "name the axis to sum it"
            yield Diagnostic("einsum.size", message, hint, axis.span)
            return
        sizes |= dict.fromkeys(unknown, size // rest)


def split_dims(
    spec: Spec, shapes: Sequence[Shape], sizes: Mapping[int, int]
) -> tuple[tuple[int, ...], ...]:
    """The dimensions of each operand, with those of its groups split."""
    split: list[list[int]] = [[] for _ in shapes]
    for i, labels, axis, size in _dimensions(spec, shapes):
        split[i] += [sizes[label] for label in labels] if axis.is_group else [size]
    return tuple(map(tuple, split))


def _dimensions(spec: Spec, shapes: Sequence[Shape]) -> Iterator[tuple[int, Labels, Axis, int]]:
    """The operand, labels, axis and size of every dimension."""
    for i, hidden in enumerate(spec.hidden([shape.rank for shape in shapes])):
        for named, size in zip(spec.inputs[i].dimensions(hidden), shapes[i].dims, strict=True):
            yield i, *named, size


def _labels(spec: Spec, given: Iterable[str]) -> Collection[str]:
    """The operands' labels, which must include those `given`."""
    labels = dict.fromkeys(mark for term in spec.inputs for mark in term.marks)
    if unused := [name for name in given if name not in labels]:
        hint = did_you_mean(unused[0], labels) or f"their labels are {listed(labels, 20)}"
        raise InputError("einsum.sizes", f"no operand has the label {shortened(unused[0])}", hint)
    return labels


def sizes_text(sizes: Sizes) -> str:
    if isinstance(sizes, Mapping):
        return ",".join(f"{name}={size}" for name, size in sizes.items())
    return str(sizes)


def _read_sizes(given: Sizes) -> dict[str, list[int]]:
    sizes: dict[str, list[int]] = {}
    for item in re.findall(r"[^,\s]+", re.sub(r"\s*=\s*", "=", sizes_text(given))):
        if not re.fullmatch(r"\w+=[0-9]{1,18}|\.\.\.=([0-9]{1,18}(x[0-9]{1,18})*)?", item):
            hint = "write i=2,j=3, and ...=4x5 for an ellipsis"
            raise InputError("einsum.sizes", f"cannot read {shortened(item)!r} as a size", hint)
        name, _, numbers = item.partition("=")
        dims = [int(number) for number in numbers.split("x") if number]
        if sizes.setdefault(name, dims) != dims:
            raise InputError("einsum.sizes", f"{name} is given two sizes", "give it one")
    return sizes
