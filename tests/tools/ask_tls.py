"""Makes an exact number of HTTPS requests: ask_tls.py CERTIFICATE PORT 1.2|1.3 CONNECTIONS REQUESTS_ON_EACH"""

import http.client
import ssl
import sys

VERSIONS: dict[str, ssl.TLSVersion] = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}


def main(certificate: str, port: int, version: str, connections: int, requests_on_each: int) -> None:
    context = ssl.create_default_context(cafile=certificate)
    context.minimum_version = VERSIONS[version]
    context.maximum_version = VERSIONS[version]
    for _ in range(connections):
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)
        connection.connect()
        for number in range(1, requests_on_each + 1):
            headers = {"Connection": "close"} if number == requests_on_each else {}
            connection.request("GET", "/", headers=headers)
            connection.getresponse().read()
        connection.close()


main(sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))
