"""Errors, file readers, device selection and the Hub client. Only `devices` imports torch."""
