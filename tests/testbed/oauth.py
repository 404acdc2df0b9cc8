"""An OAuth server on loopback, and a Kafka listener that checks its tokens' signatures."""

import base64
import json
import time
from urllib.parse import parse_qsl, unquote_plus

from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.testbed.aws import Mock

CLIENT, SECRET, AUDIENCE = "stream:svc", "hunter2 +of/the=client", "kafka"
_MODULE = "org.apache.kafka.common.security.oauthbearer"


class OAuthServer(Mock):
    """`forms` has the parameters of each request that was given a token."""

    def __init__(self, folder):
        super().__init__()
        self._key = RSAKey.generate_key(2048, {"kid": "1", "alg": "RS256", "use": "sig"})
        self.keys_file = folder / "jwks.json"
        self.keys_file.write_text(json.dumps({"keys": [self._key.as_dict(private=False)]}))
        self.answer, self.token_url = self._answer, f"{self.url}/token"
        self.lifetime_seconds, self.is_down, self.forms = 3600, False, []

    def _answer(self, request):
        if self.is_down or request.path != "/token":
            return (503 if self.is_down else 404), "<html>"
        login = base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
        form = dict(parse_qsl(request.body))
        if list(map(unquote_plus, login.split(":"))) != [CLIENT, SECRET]:
            return 401, json.dumps({"error": "invalid_client", "error_description": login})
        if form["grant_type"] != "client_credentials" or form.get("scope", "jobs") != "jobs":
            return 400, json.dumps({"error": "invalid_scope"})
        self.forms.append(form)
        now = int(time.time())
        claims = {"sub": CLIENT, "iat": now, "exp": now + 1 + self.lifetime_seconds}
        claims["aud"] = form.get("audience", AUDIENCE)
        token = jwt.encode({"alg": "RS256", "kid": "1"}, claims, self._key)
        return 200, json.dumps({"access_token": token, "expires_in": self.lifetime_seconds})

    @property
    def java_option(self):
        return f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.keys_file.as_uri()}"

    def listener_properties(self, name):
        """The broker then hangs up on any connection whose token has expired."""
        settings = {
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": self.keys_file.as_uri(),
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "oauthbearer.connections.max.reauth.ms": 3_600_000,
            "oauthbearer.sasl.jaas.config": f"{_MODULE}.OAuthBearerLoginModule required;",
            "oauthbearer.sasl.server.callback.handler.class": (
                f"{_MODULE}.OAuthBearerValidatorCallbackHandler"
            ),
        }
        return {f"listener.name.{name}.{key}": value for key, value in settings.items()}
