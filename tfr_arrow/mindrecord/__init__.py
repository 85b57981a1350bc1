"""What only MindRecord has: paging by category."""

from tfr_arrow.mindrecord.paging import categories, page

__all__ = ["categories", "page"]
