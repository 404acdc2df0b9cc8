"""Who is asking, as a login proxy says."""

from ipaddress import IPv6Address, ip_address

from aiohttp import web

from stream_svc.settings.serve import ServeSettings


def person_of(request: web.Request, settings: ServeSettings) -> str | None:
    """None if the site has no login."""
    if not settings.user_header:
        return None
    # Only the connection's own address counts: anybody can write X-Forwarded-For.
    peer = ip_address(request.remote) if request.remote else None
    if isinstance(peer, IPv6Address):
        peer = peer.ipv4_mapped or peer
    if not (peer and any(peer in network for network in settings.trusted_proxy)):
        raise web.HTTPForbidden(text=f"This site answers only its login proxy, not {peer}.")
    # Of two, one may be the visitor's own, which a proxy failed to remove.
    names = [name.strip() for name in request.headers.getall(settings.user_header, ())]
    if len(names) != 1 or not names[0] or not names[0].isprintable():
        raise web.HTTPUnauthorized(
            text=f"The login proxy must name one person, in one {settings.user_header} header."
        )
    return names[0]
