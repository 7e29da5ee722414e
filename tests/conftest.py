import pytest

from graphferry.ir.passes import rewriter
from harness.invariants import check_invariants


@pytest.fixture(autouse=True, scope="session")
def invariants_around_every_pass():
    """Checking before a pass too catches the few passes that edit a graph by hand."""
    run = rewriter._Rewriter.run

    def checked(self):
        if not self.builder.is_conditional:  # a subgraph is checked with its parent
            check_invariants(self.graph)
        run(self)
        if not self.builder.is_conditional:
            check_invariants(self.graph)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rewriter._Rewriter, "run", checked)
        yield
