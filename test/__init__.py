import gc

# Many tests start interpreters, which would spend a third of their imports looking for garbage.
gc.set_threshold(50_000)
