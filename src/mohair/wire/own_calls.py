"""The calls of `protos/access.proto`."""

from mohair.wire import pb
from mohair.wire.calls import CLIENT, LOGS, TRACKER, Call

CLIENT_SETTINGS = Call(TRACKER, "mohairClientSettings", pb.ClientSettingsRequest, pb.ClientSettingsResponse)
LOG_FILES = Call(LOGS, "mohairLogFiles", pb.LogFilesRequest, pb.LogFilesResponse)
ISSUE_TOKEN = Call(CLIENT, "mohairIssueToken", pb.IssueTokenRequest, pb.IssueTokenResponse)
LIST_TOKENS = Call(CLIENT, "mohairListTokens", pb.TokensRequest, pb.TokensResponse)
REVOKE_TOKENS = Call(CLIENT, "mohairRevokeTokens", pb.TokensRequest, pb.TokensResponse)
