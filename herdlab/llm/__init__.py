"""Calls to language models, and their replay.

    session -> transcript_replay                  a recorded reply, or
            -> recorder -> client -> providers    a live call through litellm or transformers

litellm and torch take seconds to import, so each is imported only when a model requires it.
"""
