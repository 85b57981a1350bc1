"""The command that fills the cache of compiled kernels."""


def compile() -> None:
    """Compile every kernel now, so that later runs start at once: for a Docker image or a cluster.

    The code is for this machine's CPU. For other machines, set NUMBA_CPU_NAME and NUMBA_CPU_FEATURES here and there.
    """
    from tfr_arrow._kernels.jit import compile_all

    print(f"{compile_all()} kernels are ready.")
