"""Helpers for declaring Pulumi resources."""
