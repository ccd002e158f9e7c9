"""The one training loop, and the networks that it trains. Every module of this package imports torch."""
