"""The commands that read the lake."""

import click

commands = click.Group()
