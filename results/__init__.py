"""The winners and benchmark tables that ship with the package."""
