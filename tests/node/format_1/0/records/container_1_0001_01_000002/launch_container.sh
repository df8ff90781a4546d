set -o pipefail -e
exec "$BASH" -c "exit 7"
