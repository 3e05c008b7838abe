"""One adapter for each server or library.
Its `install(module)` is called once a module that bootstrap.ADAPTERS lists for it has been imported."""
