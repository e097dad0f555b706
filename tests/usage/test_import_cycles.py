"""What import-linter cannot say: how large an import cycle may be, and where it may lie."""

import grimp

GRAPH = grimp.build_graph("tostatic", cache_dir=None)


def cycle_through(module):
    return GRAPH.find_upstream_modules(module) & GRAPH.find_downstream_modules(module) | {module}


def test_cycles_are_small_and_stay_in_one_folder():
    cycles = {frozenset(cycle_through(module)) for module in GRAPH.modules}
    assert 1 < max(map(len, cycles)) <= 12
    for cycle in cycles:
        assert len({module.rpartition(".")[0] for module in cycle}) == 1, sorted(cycle)


def test_few_modules_lie_loose():
    loose = [x for x in GRAPH.find_children("tostatic") if not GRAPH.find_children(x)]
    assert len(loose) < 8, loose
