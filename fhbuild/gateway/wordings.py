"""What providers say when they refuse, as patterns for lower-case text in which spaces stand for underscores.

Those named ABOUT are topics and not phrases. They are loose, so `faults` turns to them only when no phrase is found.
"""

NO_MONEY = (
    r"insufficient (\w+ )?(balance|credits?|funds?|quota)|(credit|account) balance|balance (is )?(too low|depleted)"
    r"|(out of|no|not enough|more|purchase|add|buy) (\w+ )?(credits?|funds|balance)|credits? (\w+ ){0,2}exhausted"
    r"|(spend(ing)?|billing|credit|usage|cost|monthly) (hard )?(limit|cap)s?\b|exceeded (your )?current quota"
    r"|key limit (exceeded|reached)"
    r"|billing (error|not active)|payment required|arrear|overdue|good standing|\btop[ -]?up\b|recharge"
    r"|budget (\w+ ){0,2}(exceeded|exhausted|reached)|(exceeded|over|out of) (\w+ )?budget|budget limit"
    r"|(account|organi[sz]ation|workspace|project|team) (\S+ ){0,3}(suspended|deactivated|disabled|blocked|not active"
    r"|flagged|banned|locked|frozen|paused|closed)|access (was )?terminated|余额|欠费|充值|额度"
)
TOO_DEAR = r"fewer max tokens|can only afford"
"""There is money left, for a request with a smaller cap."""
ABOUT_MONEY = (
    r"\b(credits?|balance|billing|payments?|funds|quotas?|spend(ing)?|subscription|invoices?|wallet|prepaid|unpaid"
    r"|allowance|(free|your) (trial|tier|plan)|(monthly|daily|weekly|your) budget)\b"
)
ABOUT_THE_ACCOUNT = (
    r"\b(account|organi[sz]ation|workspace|usage|upgrade|money|card|charge|budget|trial|plan|api key|past due|renew"
    r"|(hard|daily|weekly|annual) limit|solde|saldo|guthaben|cr[eé]dito?s?)\b|[$€¥]\d|账户|套餐|残高"
)
ABOUT_THE_MODEL = r"\b(models?|deployment|{name})\b"
BAD_KEY = (
    r"(invalid|incorrect|expired|revoked|missing) (x-)?api[ -]?key|api[ -]?key (\w+ ){0,2}(not valid|invalid|expired)"
    r"|authentication (error|fail)|invalid authentication|(location|region|territory) (is )?not supported"
)
NO_MODEL = (
    r"(model|deployment|{name})['\"`]?:? (\S+ )?((is|was|has|has been|could) )?(not (be )?(found|available|deployed"
    r"|loaded|supported|served|exist)|does(n't| not) exist|no longer|decommissioned|deprecated|retired|discontinued"
    r"|removed|unavailable|disabled|offline|reached (its )?end)|(unknown|invalid|unsupported|no such|not a valid"
    r"|non-serverless|(could not|cannot|unable to) find( the)?|access to( the| this)?) model(?! (out|in)put)"
    r"|模型不存在"
    r"|no (endpoints? found|available channels?|healthy deployments?) for|no deployments available"
)
WAIT_A_LITTLE = (
    r"\bin[ -]flight|(retry|again|wait) (in |after )?[\d.]+ ?(ms|s|sec)"
    r"|per[ -]?(min|sec)|concurrent (req|call|conn)|concurrency"
)
TEMPORARY = (
    r"overload|rate[ -]?limit|too many requests|again (later|shortly)|temporar|(at|over) capacity|is loading"
    r"|internal (server )?error|service unavailable"
)
OVERFLOW = (
    r"context (length|window|size|limit|overflow)|maximum (context|prompt|model|input) |max model len|token limit"
    r"|(prompt|input|request|message|conversation)s? (\w+ ){0,2}too (long|large)|too many (\w+ )?tokens"
    r"|token count.{0,30} exceeds|reduce the length|(input|prompt) (length|tokens?) (\S+ ){0,3}exceed"
    r"|range of input length|上下文长度|超过最大长度|超长"
)
MODERATION = (
    r"moderat|flagged|content (\w+ )?(filter|polic|risk|violat|blocked)|usage (polic|guideline)|policy violation"
    r"|safety(?! (identifier|setting))|guardrail|abuse|jailbreak|\bpii\b|(disallowed|restricted) (content|material)"
    r"|content (is )?not (allowed|permitted)|prohibited|inappropriate"
    r"|(unsafe|sensitive|harmful) (content|word|information)|high risk"
    r"|data inspection|invalid prompt|(prompt|input|request|content) (\w+ ){0,2}blocked|blocked by|firewall"
    r"|you have been blocked|violat\w+ (\S+ ){0,3}(polic|guideline|terms)|敏感|违规"
)
BAD_REQUEST = (
    r"(failed|unable) to parse (the )?(tool|input)|tool use failed|(unknown|unsupported|unrecognized) (request )?"
    r"(param|field|argument)|image input|chat template|jinja"
)
ABOUT_THE_REQUEST = (
    r"\b(request|messages?|content|prompt|role|input|output|response|tools?|functions?|images?|audio|files?|items?"
    r"|param(eter)?s?|fields?|arguments?|values?|schema|format|json|stream(ing)?|(max|budget) (\w+ )?tokens|temperature"
    r"|thinking|reasoning|previous|container|conversation|(not|that) support|requested providers?"
    r"|top [pk]|stop|seed|penalty|logprobs|effort|must|should|generat\w+|(for|with|by|on) (this |the )?model)\b"
)
COMPLAINT = (
    r"\b(invalid|unknown|unexpected|unsupported|unrecognized|malformed|bad|duplicate|missing|expected|must|near|parse"
    r"|should|schema|cannot|could not|failed|rejected|not (a )?(valid|allowed|permitted|supported|found))\b"
)
