"""What a plugin says about a gang: how many must start together, and how near to each other."""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True, slots=True)
class Role:
    """`least` of these `members`, given by UID, must be among those that start."""

    name: str
    least: int
    members: frozenset[str]


@dataclass(frozen=True, slots=True)
class Subgroup:
    """Some `members`, given by UID, that share one value of the node label `topology`.

    Two subgroups have no member in common, or one has all of the other's.
    """

    members: frozenset[str]
    topology: str
    required: bool = True


@dataclass(frozen=True, slots=True)
class Gang:
    """Pods that start only when `size` of them can. `topology` is a node label that they share.

    `source` says where the size came from, for `explain`. `levels` are node labels, widest first:
    the gang takes the fewest values of each, and neighbours in `ranks`, a list of UIDs, share one.
    Members that `ranks` leaves out are placed after the others, and do not bind them.
    """

    size: int
    timeout_seconds: float = 60
    topology: str = ""
    _: KW_ONLY
    source: str = ""
    roles: tuple[Role, ...] = ()
    levels: tuple[str, ...] = ()
    ranks: tuple[str, ...] = ()
    subgroups: tuple[Subgroup, ...] = ()

    def __post_init__(self) -> None:
        named = dict.fromkeys((*self.levels, *(each.topology for each in self.subgroups)))
        object.__setattr__(self, "levels", tuple(named))
