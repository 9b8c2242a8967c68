def essentials(p): return set()
