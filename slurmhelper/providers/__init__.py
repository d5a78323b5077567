"""The provider contract, and one module per provider."""
