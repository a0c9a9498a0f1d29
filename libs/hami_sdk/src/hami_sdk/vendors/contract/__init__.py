"""What a vendor implements, with one class for each job. `vendor.Vendor` joins them."""
