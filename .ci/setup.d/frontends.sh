# The real clients that tests/server/test_front_ends*.py use: the packages that
# examples/react-chat/package.json names, and AG-UI's own client.
if [ ! -d "$tools/frontends/node_modules/@ag-ui/client" ]; then
    mkdir -p "$tools/frontends"
    npm install --silent --no-audit --no-fund --prefix "$tools/frontends" \
        @ag-ui/client ai @ai-sdk/react react react-dom esbuild zod
fi
export GOFER_TEST_FRONTEND_MODULES="$tools/frontends/node_modules"
