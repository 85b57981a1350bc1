"""The report as one HTML page. Only this package needs the `report` extra."""
