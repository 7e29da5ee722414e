from graphferry.ir.graph import Graph


def guard_against_faults(graph: Graph) -> bool:
    return False
