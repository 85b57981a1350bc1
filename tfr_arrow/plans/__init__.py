"""The scan plan, the write plan, and the thread pool that runs them."""
