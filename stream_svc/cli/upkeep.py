"""The commands that check and tidy the lake."""

import click

commands = click.Group()
