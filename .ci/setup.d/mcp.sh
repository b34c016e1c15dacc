# MCP's own conformance suite. It needs Node 22, so it has a Node of its own.
if [ ! -x "$tools/bin/mcp-conformance" ]; then
    micromamba create --quiet --yes --prefix "$tools/node22" -c conda-forge "nodejs=22"
    PATH="$tools/node22/bin:$PATH" npm install --silent --ignore-scripts \
        --prefix "$tools/mcp-conformance" @modelcontextprotocol/conformance@0.1.16
    printf '#!/bin/sh\nexec "%s" "%s" "$@"\n' "$tools/node22/bin/node" \
        "$tools/mcp-conformance/node_modules/.bin/conformance" >"$tools/bin/mcp-conformance"
    chmod +x "$tools/bin/mcp-conformance"
fi
