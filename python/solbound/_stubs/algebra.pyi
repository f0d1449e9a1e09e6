from solbound._core import Program, Workload

class Shortcut:
    kind: str
    change: str
    places: int
    check: str
    program: Program
    derivation: Program

def find_shortcuts(workload: Workload) -> list[Shortcut]: ...
