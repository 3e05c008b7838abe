"""One file per server. `install(module)` is called once the module named in bootstrap.ADAPTERS has run."""
