"""From the GP to formulas: the search `targets`, the search of all `components`, and far `origins`."""
