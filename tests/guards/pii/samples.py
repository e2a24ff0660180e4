# ruff: noqa: E501
"""Text as agents meet it. «...» marks exactly what must be found, and every value is made up.

Keys are joined from parts, so that secret scanners leave this file alone.
"""

KEY = "q7Zt2LmX9vRb" + "4KpW8sNd3HyC"
HEX = "9f3c1a7be04d52c8" + "6a1f0e9d7b34c25a"
GITHUB = "ghp_" + "aB3d" * 9
WORD = "Plum4-river-x9"


def _lines(text):
    filled = text.replace("§K", f"«{KEY}»").replace("§H", f"«{HEX}»").replace("§W", f"«{WORD}»")
    return [line.replace("¶", "\n") for line in filled.strip("\n").split("\n")]


ENCODED = [
    f"\x1b[31m«{GITHUB}»\x1b[0m",
    f"\x1b[1;38;5;196m«{GITHUB}»\x1b(B\x1b[m done",
    f"\x1b[2K\x1b[1G«{GITHUB}»\x1b[3Cnext",
    rf"'\x1b[31m«{GITHUB}»\x1b[0m' \033[1m«ann@example.org»\033[0m \e[4m«415-555-0132»\e[0m",
    f"^[[31m«{GITHUB}»^[[0m",
    "\x1b[36mphone\x1b[0m=\x1b[35m«4155550132»\x1b[0m",
    f"\x1b[34mpassword\x1b[0m: \x1b[32m«{WORD}»\x1b[0m",
    "\x1b]8;;mailto:«ann@example.org»\x1b\\«tom@example.org»\x1b]8;;\x1b\\",
    "\x1b7«ann@example.org»\x1b8\x1b[2 q«tom@example.org»\x1bM«bo@example.org»",
    "%1B%5B31m«4111111111111111»%1B%5B0m",
    *_lines(r"""
«mira.holt&#64;example.org»
«mira&period;holt&commat;example&#x2E;org»
«&#109;&#105;&#114;&#97;&#064;example.org»
«mira.holt&amp;#64;example.org» «mira&#64example.org»
&lt;«zo&euml;@example.org»&gt;
<td>«4111&nbsp;1111&nbsp;1111&nbsp;1111»</td><td>«&#43;44&#160;20&#160;7946&#160;0958»</td>
«219&ndash;09&#8211;9999» «ann&shy;lee@example.org»
{&quot;password&quot;:&quot;§W&quot;,&quot;phone&quot;:&quot;«4155550132»&quot;}
<a href="/in?user=ann&amp;password=§W&amp;next=1">
card=«4111+1111+1111+1111»&phone=«%2B44+20+7946+0958»
note=call+me+on+«%28415%29+555-0132»+or+«ann%40example.org»
GET /pay?iban=«GB29+NWBK+6016+1331+9268+19»&ssn=«219+09+9999» HTTP/1.1
to=«ann+tag@example.org»&phone=«+442079460958»&cc=«ann%2Btag%40example.org»
next=%2Fhome%3Fmail%3D«ann%2540example.org»%26card%3D«4111%25201111%25201111%25201111»
name=«zo%C3%AB%40example.org»&q=%E5%88%B0«ann%40example.org»
data=%7B%22password%22%3A%22§W%22%2C%22phone%22%3A%22«4155550132»%22%7D
auth=Bearer+§K&x=Bearer%20§K
mailto:«%61%6e%6e%40example.org» ?c=«%34%31%31%31111111111111» «ann%u0040example.org»
«ann\u{40}example.org» «ann\U00000040example.org»
#033[31m«ann@example.org»#033[0m
msg=my+password+is+§W&user%5Bpassword%5D=§W&a=1
u=postgres%3A%2F%2Fapp%3A§W%40db%2Fx
b'«ann\x40example.org»' '«4111\xa01111\xa01111\xa01111»'
"""),
]

KEYS = _lines(r"""
<apiKey>§K</apiKey>
<ns:AccessToken type="x">¶  §K¶</ns:AccessToken>
<secret><![CDATA[§K]]></secret>
<add key="ApiKey" value="§K"/>
<property name="client.secret">§K</property>
<meta name="csrf-token" content="§K">
<key>API_KEY</key>¶<string>§K</string>
<input data-api-key='§K'>
- name: SERVICE_API_KEY¶  value: §K
{"name": "API_TOKEN", "value": "§H"}
api_key: §K
api-key: >-¶  §K
api_key      = "§K"
apiKey := "§K"
'api_key' => '§K',
:api_key => "§H"
api_key <- "§K"
API_KEY ?= §K
const apiKey: string = `§K`;
const API_KEY: &str = "§K";
api_key: Optional[str] = "§K"
static final String SECRET_KEY = "§K";
char api_key[] = "§K";
#define API_KEY "§K"
define('AUTH_KEY', '§K');
os.environ["OPENAI_API_KEY"] = "§K"
os.getenv("API_KEY", "§K")
client.setApiKey("§K")
headers.put("X-Api-Key", "§K");
Client(api_key=SecretStr("§K"))
secret = b"§H"
$env:API_KEY = '§K'
ENV API_KEY §K
tool --api-key §K --token=§K
curl -H "X-API-Key: §K" -H 'Authorization: Token §H'
Ocp-Apim-Subscription-Key: §H
PRIVATE-TOKEN: §K
Authorization: Basic «YW5uOmh1bnRlcjI=»
Proxy-Authorization: basic «YW5uOnB3MTIz»
Authorization: Bearer «abc123def456»
Cookie: theme=dark; sessionid=§H; csrftoken=§K
https://maps.example/v1?key=§H&z=3
https://api.example/v1?access_token=§K#top
**API key:** `§K`
The API key is §K.
| api_key | §K |
api_key="«a1b2c3d4e5f6»"
STRIPE_KEY_PROD=§K
SECRET_KEY_BASE=§H
SECRET_KEY = '«django-insecure-k3#f!9z@(x$2m)q^w8&v+7u_t=6s*r5»'
JWT_SECRET=«keyboardcat»
"client_secret": "§W"
//registry.example/:_authToken=§K
HEROKU_API_KEY=«1f0c2a9e-1111-4222-8333-444455556666»
AZURE_OPENAI_KEY=§H
export AZURE_SEARCH_ADMIN_KEY="§K"
AccountName=shop;AccountKey=«Zm9v+YmFy/q7Zt2LmX9vRb4KpW8sNd3HyC==»;EndpointSuffix=core.example
Endpoint=sb://x.example/;SharedAccessKeyName=Root;SharedAccessKey=«q7Zt2LmX9+vRb4KpW8sNd3HyC=»
https://a.example/c?sv=2024-11-04&sp=r&sig=«q7Zt2L%2BmX9vRb4K%2FpW8sNd3HyC%3D»&se=2026
https://a.example/o?X-Amz-Signature=§H&X-Amz-Expires=60
name,api_key¶shop,§K
<meta-data android:name="com.example.geo.API_KEY" android:value="§K"/>
AzureKeyCredential("§K")
credential = AzureKeyCredential(key="§H")
https://f.example/api/x?code=§K
[(b'x-api-key', b'§K')]
map[Authorization:[Bearer §K] X-Api-Key:[§K]]
headers = {"Authorization": "Bearer " + "§K"}
Authorization: Splunk §K
const apiKey =¶  "§K";
api_key = <<EOF¶§K¶EOF
<Map apiKey={"§K"} />
n = 6¶api_keys = ["§K", "§K", "§K", "§K", "§K", "§H"]
n: 6¶api_keys:¶  - §K¶  - §K¶  - §K¶  - §K¶  - §K¶  - §H
API_KEY_OPENAI=§K
GITLAB_PAT=§K
gh secret set API_KEY --body §K
Invalid API key provided: §K
API Key (production): §K
<tr><th>API key</th><td><code>§K</code></td></tr>
api_key: «my_secret_key_12345»
"api_key": "«1234567890abcdef»"
""")
KEYS += [
    "Use «abc8Q" + f"~{KEY}_x.Y-z~1Ab», then",
    "«ABSK" + f"QmVkcm9ja0FQSUtleS1{KEY}+/{KEY}==»",
    "AWS_BEARER_TOKEN_BEDROCK=«ABSK" + f"a+{KEY}{KEY}=»",
    "«bedrock-api-" + f"key-{KEY}{KEY}»",
    "«sk_" + f"prod_{KEY}» «rk_" + f"prod_{KEY}»",
    f"«{KEY}{KEY}abcdJQQJ" + f"99{KEY}AB»",
]  # fmt: skip

PASSWORDS = _lines(r"""
orders.db.password=§W
spring.datasource.password = §W
{"user": "shop", "password": "§W"}
{"password":"«a\"b c,d»","next":1}
{"password": "«)x;9,q»"}
{'passwd': '«swordfish»', 'n': 1}
DB_PASSWORD="§W"
export PGPASSWORD='«correct horse battery staple»'
MYSQL_PWD=«swordfish» mysql
DB_PASS=«p&ss;w0rd#1»¶DB_PORT=5432
POSTGRES_PASSWORD: «swordfish»¶POSTGRES_DB: shop
password: «my_secret_pw» # change it
password: |¶  §W
host=db user=shop password=§W
host=db user=shop password=«swordfish»
host=db password='«two words»' user=shop
Server=db; User Id=shop; Password=§W;
Server=db;Password=«two words»;User Id=shop
Driver={ODBC};Uid=shop;Pwd=«swordfish»;
jdbc:postgresql://db/shop?user=a&password=«swordfish»&ssl=true
[client]¶user = shop¶password = «swordfish»
password = «hunter2»
password: «Xk9(ab2$q»
password=«Plum4.river.x9»
password: «483920»
level=info msg="login" user=ann password=«hunter2» ok=true
User(name='ann', password='«hunter2»')
login failed (user=ann, password=§W)
<password>«a<b two»</password>
<wsse:Password Type="http://docs.example/wss/2004/01/oasis-200401-wss-username-token-profile-1.0#PasswordText">«swordfish»</wsse:Password>
<input type="password" name="pw" value="«swordfish»">
<name>db.password</name>¶<value>«swordfish»</value>
- name: DB_PASSWORD¶  value: "«swordfish»"
variable "db_password" {¶  type    = string¶  default = "«swordfish»"¶}
Content-Disposition: form-data; name="password"¶¶«swordfish»¶--x
password: ${DB_PASSWORD:-«swordfish»}
password: str = "«swordfish»"
if password == "«swordfish»":
source.setPassword("«swordfish»");
props.put("password", "§W");
requests.get(url, auth=("ann", "«swordfish»"))
DB_PASSWORD_PROD=§W
CREATE USER shop WITH PASSWORD '«swordfish»';
CREATE USER shop IDENTIFIED BY '«swordfish»';
machine db login shop password §W
tool --password «swordfish» --verbose
curl -s -u ann:«swordfish» https://api.example
mysql -u root -p«swordfish» shop
sshpass -p '«two words»' ssh -p 2222 host
docker login -u ann -p §W registry.example
My password is §W.
**Password:** §W
Use `password=§W` there.
user,password,role¶ann,§W,admin¶bo,«hunter2»,none
password: «OrangeSummer»¶port: 1
password: «Blue_Heron_42»
[a]¶  password=«swordfish»
password: &pw §W
password:¶  §W
password: '«it''s-9x»'
- {name: DB_PASS, value: §W}
{"Name": "DB_PASSWORD", "Type": "SecureString", "Value": "«swordfish»"}
"adminPassword": {¶  "value": "«swordfish»"¶}
"passwords": ["§W"]
<param-name>password</param-name>¶<param-value>«swordfish»</param-value>
ENV DB_PASSWORD «swordfish»
["password"]=> string(9) "«swordfish»"
DRIVER={SQL Server};UID=a;PWD={§W};
jdbc:oracle:thin:scott/«tiger»@db:1521:orcl
app:«swordfish»@tcp(db:3306)/shop
public string Password { get; set; } = "«swordfish»";
let password: &'static str = "«swordfish»";
Dim password As String = "«swordfish»"
std::string password{"§W"};
user, password = "ann", "«swordfish»"
password: process.env.DB_PASSWORD || '«swordfish»',
password = os.environ.get("DB_PASSWORD") or "«swordfish»"
password: str = Field(default="«swordfish»")
$password = ConvertTo-SecureString '«swordfish»' -AsPlainText
keytool -list -storepass §W -keystore a.jks
redis-server --requirepass §W
The password for the staging database is §W
with password “§W”
<li><b>Password:</b> <code>§W</code></li>
Contraseña: §W¶Mot de passe : §W¶пароль: §W¶密码:§W
INSERT INTO users (name, password) VALUES ('ann', '§W');
""")

UNCHANGED = _lines(r"""
secret = base64.urlsafe_b64encode(raw)
token = hashlib.sha256(data).hexdigest()
api_key = settings.OPENAI_API_KEY_V2_FALLBACK
secret = s3_client_v2.get_secret_value
secret = getSecretFromAWSSecretsManager
private_key = ed25519.Ed25519PrivateKey.generate()
secret_key = config2.services.auth0.key1
token: OAuth2PasswordBearerToken
const token = await auth0Client.getTokenSilently();
api_key = os.environ["OPENAI_API_KEY"]
apiKey: process.env.OPENAI_API_KEY,
api_key = "YOUR_API_KEY_HERE"
api_key: "<your-api-key>"
API_KEY=your-api-key-here
api_key = "sk-..."
Authorization: Bearer ${TOKEN}
"Authorization": f"Bearer {token}"
Authorization: Basic authentication
token: ${{ secrets.GITHUB_TOKEN }}
secret: tls-cert-2024
secretName: shop-db-credentials-v2
api_key_file: /run/secrets/api_key_2024
{"key": "uploads/2024/a1b2c3d4e5f6a7b8c9d0.png"}
{"key": "9f3c1a7be04d52c86a1f0e9d7b34c25a"}
{"nextPageToken": "q7Zt2LmX9vRb4KpW8sNd3HyC"}
Idempotency-Key: q7Zt2LmX9vRb4KpW8sNd3HyC
public_key = "q7Zt2LmX9vRb4KpW8sNd3HyC"
max_tokens: 4096, token = "<|endoftext|>"
password = getpass.getpass("Password: ")
password = input("Password: ") + suffix("x")
password = request.form["password"]
password = args.password
password = pw1
password = candidate
self.password = password
this.password=pw;
connect(user=user, password=password)
connect(¶    password=db_password¶)
connect(host=host, password=other, port=1)
login({¶  password: hashed_pw¶})
def login(user: str, password: str = None):
password: SecretStr
password: Optional[str] = None
password?: string;
password = models.CharField(max_length=128)
password = (char*)buffer;
if not password: return
dsn = "host=db password=" + word + " user=a"
dsn = "password="+word+"&user="+user
dsn = f"password={word} user={user}"
dsn = "password='%s' user='%s'" % pair
log("password=%s", word)
PASSWORD = "password"
PASSWORD_ENV = "DB_PASSWORD"
fields = ["user", "password", "email"]
{"password": "must be at least 8 characters"}
{"password": "Password", "confirm_password": "Confirm password"}
{"password": null, "has_password": "true"}
{"password": {"type": "string"}}
password: "********"
password: [SECRET]
password: !vault |
DB_PASSWORD=$DB_PASSWORD
DB_PASSWORD=$(cat /run/secrets/db)
DB_PASSWORD=¶DB_USER=shop
PASSWORD_MIN_LENGTH=12
PWD=/home/ann OLDPWD=/tmp
passwd: files systemd
--- PASS: TestLogin2 (0.01s)
proxy_pass http://backend1;
<label for="password">Secret word</label>
<input type="password" name="password" placeholder="Enter it">
usage: login <user> <password> [host]
usage: tool --password PASSWORD
Failed password for root
Password: must have 8 characters
The password is case-sensitive, and the password is SHA-256 hashed.
docker run -u 1000:1000 -p 8080:80 shop
mysql -u root -p shop
mkdir -p build2/out
if password != confirm2:
password = randomString16
password: String!
password: NonEmptyStr
password: *db_password
password: your_password_here
'password' => 'required|min:8|confirmed',
'password' => Hash::make($request->password),
print(f"password={password!r}")
onChangePassword={handleChange2}
$PROXY_PASSWORD = $CPAN::Config->{proxy_pass} || "";
:param password: user's password
If it is a client, pass :data:`h11.CLIENT`.
'ftp_password',¶'sys_seed48',
secret = &corev1.Secret{}
secret_arn = "arn:aws:secretsmanager:us-east-1:1:secret:db-a1B2c3"
private_key = Ed448PrivateKey.from_private_bytes(data)
ed25519.Ed25519PrivateKey,¶MLKEM768X25519PublicKey,
key: PKCS12PrivateKeyTypes | None,
token = 0x7fffffff12345678
Authorization: AWS4-HMAC-SHA256
publicKeyToken="1fc8b3b9a1e18e3b"
API key id: q7Zt2LmX9vRb4KpW8sNd3HyC
{"api_key": null, "id": "q7Zt2LmX9vRb4KpW8sNd3HyC"}
Rotate the API key. Commit 9f3c1a7be04d52c86a1f0e9d7b34c25a did it.
print("%40s%64x" % pair)
('pkey', N11evp_pkey_st4DOLLAR_12E),
[entityKey]: usedRepositoryInPkgJson,
UNRESERVED_PAT = r"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
FIELD = "password"¶¶def check():
self.password = password¶value = other
def check(password, value="plain old words", content="hello"):
x = cond ? password : other2value;
sed -i 's/password=.*/password=$NEW/' file
password: 'Optional[str]' = None
R&D; AT&T; a&b;
total=100+200+3000
""")

PRINTED = _lines(r"""
{'card': np.int64(«5555555555554444»)}
{'phone': np.int64(«4155550132»), 'order': np.int64(4155550133)}
{'ssn': np.float64(«219099999.0»), 'card': numpy.uint64(«4111111111111111»)}
Row(card=Decimal('«5555555555554444»'), phone=Decimal('«4155550132»'))
{ card: NumberLong(«5555555555554444»), phone: Int64(«4155550132») }
array([«5555555555554444», «4111111111111111»])
Customer(phone=Some(«4155550132»), card=Optional[«5555555555554444»])
long card = «5555555555554444»L; const c = «4111111111111111»n;
""")

TABLES = _lines(
    r"""
    id      name       phone    total¶0  101   Ann Lee  «4155550132»   12.50¶1  102  Bo Smith  «2125550187»  300.00
     order_id       phone¶0  4155550133  «4155550132»¶1  4155550134         NaN
          phone        ssn¶name¶Ann  «4155550132»  «219099999»
   name    order_id¶0   Ann  4155550132¶1    Bo  2125550187
   phone_model      serial¶0        Pixel  4155550132¶1         Nova  2125550187
     name       phone¶0     Ann  «4155550132»¶..    ...         ...¶99     Bo  «2125550187»
+----+------------+¶| id | phone      |¶+----+------------+¶|  1 | «4155550132» |¶|  2 | «2125550187» |
 id |   phone    | order_no¶----+------------+-----------¶  1 | «4155550132» | 4155550133¶  2 | «2125550187» | 4155550134
│ name ┆ phone      │¶│ str  ┆ i64        │¶╞══════╪════════════╡¶│ Ann  ┆ «4155550132» │¶│ Bo   ┆ «2125550187» │
name    phone¶------  ----------¶Ann     «4155550132»¶Bo      «2125550187»
name phone¶Ann «4155550132»¶Roberta «2125550187»
<tr><th>Name</th><th>Phone</th></tr><tr><td>Ann</td><td>«4155550132»</td></tr><tr><td>Bo</td><td>«2125550187»</td></tr>
{"columns":["name","phone"],"rows":[["Ann","«4155550132»"],["Bo","«2125550187»"]]}
n: 5¶phones:¶  - «4155550132»¶  - «2125550187»¶  - «2125550188»¶  - «2125550189»¶  - «2125550186»
INSERT INTO u (id, phone) VALUES (1, '«4155550132»'), (2, '«2125550187»');
COPY u (id, name, phone) FROM stdin;¶1\tAnn\t«4155550132»¶2\tBo\t«2125550187»
""".replace(r"\t", "\t")
)
