"""The `gce` provider: Compute Engine instances, and slices from the Cloud TPU API."""
