"""One short description for each kind of accelerator. `contract` says what it holds, and `registry` lists them."""
