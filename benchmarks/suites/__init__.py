"""Each module measures one area: `run(bench)` yields its figures. Its docstring is its method, for the docs."""
