"""The five MinAtar games (Young & Tian 2019), written from the rules in docs/minatar_rules.md."""

from torchtd.envs.minatar.task import MinAtar

__all__ = ["MinAtar"]
