"""The loop, runs, conversations and the `Agent`.

Each module imports only from lower layers. `docs/architecture.md` lists the layers, and follows
`send` down through them.
"""
