from byzmarina.aggregators import host, threads


def split_finely(monkeypatch):
    """Makes a small matrix take the paths of a large one: three threads, each with many chunks."""
    monkeypatch.setattr(threads, "_count", 3)
    monkeypatch.setattr(threads, "VALUES_PER_THREAD", 100)
    monkeypatch.setattr(host, "CHUNK_BYTES", 1)
