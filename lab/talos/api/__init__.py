"""Talos's gRPC API: apid, trustd and the calls behind them."""
