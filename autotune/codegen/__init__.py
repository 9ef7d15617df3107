"""Finds families, lists their legal configs and generates their source."""
