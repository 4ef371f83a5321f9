"""Bytes and tensors that stay in their files until somebody reads them."""
