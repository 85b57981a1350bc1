"""The user's own cache of catalogs. Every read looks here, so this module is quick to import."""

import os

# The values of the `catalog` option that mean the cache.
AUTOMATIC = ("auto", True, None)


def cache_folder() -> str:
    if not (cache := os.environ.get("TFR_ARROW_CACHE")):
        from platformdirs import user_cache_dir

        cache = user_cache_dir("tfr_arrow", appauthor=False)
    return os.path.abspath(os.path.expanduser(os.path.join(cache, "catalogs")))


def cached_names() -> set[str]:
    try:
        return set(os.listdir(cache_folder()))
    except OSError:  # Most users have no cache, and some have no home.
        return set()
