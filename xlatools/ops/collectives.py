"""Ops that span several devices."""
