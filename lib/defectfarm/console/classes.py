"""A campaign's classes: which there are, what they were called, and the key that gives each."""


class Classes:
    """A key never passes to another class, since a labeller's fingers would not know."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._keys: list[str] = []
        self._has_fixed_keys = False
        self._renamed: dict[str, str] = {}

    def by_key(self) -> list[str]:
        if not self._has_fixed_keys:
            return list(self.names)
        kept = [name if name in self.names else "" for name in self._keys]
        return kept + [name for name in self.names if name not in kept]

    def lacks_keys(self) -> bool:
        return not self._has_fixed_keys or not set(self.names) <= set(self._keys)

    def set_keys(self, names: list[str]) -> None:
        self._keys, self._has_fixed_keys = list(names), True

    def take_stored(self, stored: list[str]) -> None:
        """Those that have no label stay too."""
        self.names = list(dict.fromkeys([*stored, *self.names]))

    def add(self, name: str) -> None:
        if name not in self.names:
            self.names.append(name)
            self.spend_a_key(name)

    def spend_a_key(self, name: str) -> None:
        """It stays spent if adding the class is undone."""
        self._keys += [name] * (name not in self._keys)

    def replace(self, name: str, new: str) -> None:
        """Renames it, merges it into `new`, or with a blank `new` deletes it."""
        if name == new:
            return
        moves = {name: ""} if not new or new in self.names else {new: "", name: new}
        self._keys = [moves.get(old, old) for old in self._keys]
        self.names = [*filter(None, dict.fromkeys(new if n == name else n for n in self.names))]
        self._renamed = {old: new if now == name else now for old, now in self._renamed.items()}
        self._renamed[name] = new

    def present_name(self, name: str) -> str:
        """Also of a class that was renamed, or that is typed in another case."""
        if name in self.names:
            return name
        spellings = {old.casefold(): new for old, new in self._renamed.items() if new}
        spellings |= {known.casefold(): known for known in self.names}
        return self._renamed.get(name) or spellings.get(name.casefold(), name)
