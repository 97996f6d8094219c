"""Training clips composed from labelled photos and sounds, which were never recorded together."""
