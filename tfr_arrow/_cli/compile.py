"""The command that fills the cache of compiled kernels."""


def compile() -> None:
    """Compile all of the library's machine code now, so that later runs start at once.

    Use it when you build a Docker image or set up a cluster. The code suits this machine's CPU. To run it on other
    CPUs, set NUMBA_CPU_NAME and NUMBA_CPU_FEATURES to the same values here and there.
    """
    from tfr_arrow._kernels.jit import compile_all

    print(f"{compile_all()} kernels are ready.")
