# The tests of the shell fetch from background jobs with curl.
command -v curl >/dev/null || { apt-get update -qq && apt-get install -y -qq curl >/dev/null; }
