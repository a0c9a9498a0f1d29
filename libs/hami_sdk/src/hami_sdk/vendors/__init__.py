"""One short description for each kind of accelerator. `base.Vendor` is the contract and `registry` the list."""
