"""A small invoicing app that an agent operates. Run it with: python -m examples.invoices"""
