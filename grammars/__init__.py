"""The Lark grammars, installed as xlalens.grammars."""
